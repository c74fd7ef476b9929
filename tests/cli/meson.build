foreach name : [
  'advice',
  'export',
  'holders',
  'input',
  'page',
  'ranks',
  'replay',
  'report',
  'run',
  'snapshot',
  'usage',
]
  python_suites += 'cli.test_' + name
endforeach
