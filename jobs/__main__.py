"""`python -m raycap.jobs`, for where raycap was shipped rather than installed."""

from raycap.jobs.cli import main

main()
