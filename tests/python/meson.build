python_suites += 'python.test_module'
