"""Mixed traffic over every backend, with every answer checked, while things go wrong."""
