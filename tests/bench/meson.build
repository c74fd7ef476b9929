if cudart.found()
  executable('pair', 'pair.c', dependencies: cudart, link_with: core)
endif
