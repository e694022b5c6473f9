"""Process launchers, the load generator and the benchmarks behind the scripts in tools/."""
