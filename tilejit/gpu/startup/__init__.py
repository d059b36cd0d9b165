"""On PYTHONPATH under `tilejit exec`, so it must hold nothing but sitecustomize."""
