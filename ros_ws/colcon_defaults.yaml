# The package is the repository's root. A link to it from src/ would loop every recursive search.
build:
  base-paths: [.., src]
list:
  base-paths: [.., src]
