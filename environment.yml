# micromamba create -f environment.yml && micromamba activate srcaps
name: srcaps
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - cloudpickle>=3
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jupyterlab>=4.2
  - loky>=3.5
  - matplotlib-base>=3.10
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11.3
  - psutil>=6
  - pydantic>=2.9
  - pylatexenc>=2.10
  - pyyaml>=6
  - safetensors>=0.4
  - scikit-image>=0.25,<0.27
  - scipy>=1.13
  - seaborn>=0.13.2
  - tifffile>=2024.8
  - tqdm>=4.66
  - traitlets>=5.14
  # PyTorch's own wheels bring their CUDA libraries, so it, what is built on it, and the newest releases come from PyPI.
  - pip:
      - filelock>=4.7
      - imagecodecs>=2024.9
      - kornia>=0.10
      - opencv-python-headless>=4.13
      - piq>=0.8
      - torch>=2.10
      - torchvision>=0.25
      - --editable .
