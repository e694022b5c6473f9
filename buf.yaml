version: v2
modules:
  - path: protos
lint:
  use: [STANDARD]
  # The service's public name is FrameAnalysis.
  except: [SERVICE_SUFFIX]
breaking:
  use: [FILE]
