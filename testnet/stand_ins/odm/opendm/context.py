"""In ODM, importing this puts OpenSfM on the path."""
