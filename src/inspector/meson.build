# Each after those that it imports.
modules = files('facts.py', 'heap.py', 'frames.py', 'variables.py', 'tensors.py', 'step.py', 'need.py', 'pytorch.py', 'jax_arrays.py', 'caches.py', 'main.py')

inspector_source = [
  custom_target(
    input: modules,
    output: 'inspector.inc',
    command: [find_program('../../scripts/lib/embed'), '@INPUT@'],
    capture: true,
  ),
]
