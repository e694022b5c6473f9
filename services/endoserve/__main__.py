from endoserve.cli.main import main

main()
