# In the order in which they run.
scripts = files('dom.js', 'words.js', 'data.js', 'chart.js', 'bands.js', 'tables.js', 'flame.js', 'map.js', 'ranks.js', 'main.js')

page_sources = []
foreach name, inputs : {'style': files('style.css'), 'script': scripts}
  page_sources += custom_target(
    input: inputs,
    output: name + '.inc',
    command: [find_program('../../../scripts/lib/embed'), '@INPUT@'],
    capture: true,
  )
endforeach
