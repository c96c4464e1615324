"""Jobs on a Ray cluster, and a check of the set-up."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from raycap.jobs import terminal
from raycap.jobs.commands.options import Json

if TYPE_CHECKING:
    from raycap.jobs.ray_jobs import Jobs

Address = Annotated[
    str,
    Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The cluster's dashboard."),
]
JOB = "A job's name, as `submit` printed it."


def submit(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Any raycap command.")],
    address: Address,
    detach: Annotated[bool, Option("--detach", help="Print the job's name and return.")] = False,
) -> None:
    """Run a command on a Ray cluster, and exit with its status."""
    from raycap.jobs.submit import submit

    jobs, job = submit(address, context, command)
    if detach:
        terminal.show(job)
    else:
        terminal.tell(f"Submitted {job}.")
        _follow(jobs, job)


def status(
    address: Address,
    job: Annotated[str | None, Argument(help=f"{JOB} Default: all.")] = None,
    as_json: Json = False,
) -> None:
    """List a cluster's raycap jobs."""
    from raycap.jobs.ray_jobs import Jobs

    rows = Jobs(address).overview(job)
    if as_json:
        terminal.show_json(rows[0] if job else rows)
    elif rows:
        terminal.show_table(list(rows[0]), (row.values() for row in rows))
    else:
        terminal.tell("There are no jobs yet. `raycap submit` starts one.")


def logs(
    job: Annotated[str, Argument(help=JOB)],
    address: Address,
    follow: Annotated[bool, Option("--follow", help="Until it ends, with its status.")] = False,
) -> None:
    """Print a job's results and messages."""
    from raycap.jobs.ray_jobs import Jobs

    if follow:
        _follow(Jobs(address), job)
    else:
        Jobs(address).replay(job, terminal.show, terminal.tell)


def stop(job: Annotated[str, Argument(help=JOB)], address: Address) -> None:
    """Stop a job. Submitting it again resumes it."""
    from raycap.jobs.ray_jobs import Jobs

    terminal.tell(f"Stopping {job}." if Jobs(address).stop(job) else f"{job} had already ended.")


def _follow(jobs: Jobs, job: str) -> None:
    try:
        sys.exit(jobs.follow(job, terminal.show, terminal.tell))
    except KeyboardInterrupt:
        terminal.tell(f"The job goes on. To end it: raycap stop {job} --address {jobs.address}")
        raise


def doctor(as_json: Json = False) -> None:
    """Check Ray, storage, MLflow, the GPU, the weights and Java."""
    from raycap.jobs.doctor import examine

    findings = []
    for finding in examine():
        findings.append(finding)
        if not as_json:
            terminal.show(f"{finding.state:<7}  {finding.part:<7}  {finding.detail}")
    if as_json:
        terminal.show_json([finding._asdict() for finding in findings])
    sys.exit(any(finding.state == "failed" for finding in findings))
