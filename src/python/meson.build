install_data(
  'gpupool/__init__.py',
  'gpupool/__main__.py',
  'gpupool/_native.py',
  'gpupool/py.typed',
  install_dir: package_folder,
)
