# From the top folder: conda env create -f environment.yml (or mamba, or micromamba), then activate surrogate-lab.
name: surrogate-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      # The same tested versions as `make` installs: JupyterLab, Panel, HoloViews, torch, nflows, POT and the rest.
      - --constraint constraints.txt
      - --editable .[all]
