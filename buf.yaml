version: v2
modules:
  - path: proto
lint:
  # The package and its names are fixed by the clients that we serve.
  use:
    - BASIC
  except:
    - DIRECTORY_SAME_PACKAGE
    - PACKAGE_DIRECTORY_MATCH
