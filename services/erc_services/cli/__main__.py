"""`python -m erc_services.cli`."""

from erc_services.cli.main import main

main()
