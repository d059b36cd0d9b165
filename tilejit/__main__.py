"""`python -m tilejit` is the `tilejit` command."""

from tilejit.cli.main import main

if __name__ == "__main__":
    main()
