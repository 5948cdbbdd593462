"""The `knc` command's entry point and exit codes."""

import importlib
import io
import sys

import click

from knc_dask.model.errors import UserError
from knc_dask.model.version import VERSION

# Each command, with the module that holds it. Those modules import the pipeline only when run.
COMMANDS = {
    "demo": "demo",
    "fit": "fit",
    "score": "score",
    "evaluate": "evaluate",
    "inspect": "inspect",
    "export": "export",
    "sweep": "sweep",
    "update": "update",
    "versions": "versions",
    "rollback": "versions",
    "serve": "serve",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"knc_dask.cli.{COMMANDS[cmd_name]}"), cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except Exception as error:
            if _is_denied(error):
                click.echo(
                    f"Error: The object store denied access: {str(error).rstrip('.')}. Check the "
                    "credentials and the endpoint in the environment.",
                    err=True,
                )
                sys.exit(2)
            # s3fs passes on botocore's errors, such as a lost connection, which are no OSErrors.
            from_s3 = "botocore" in type(error).__module__
            if not (from_s3 or isinstance(error, UserError | OSError)):
                raise
            click.echo(f"Error: {error}", err=True)
            sys.exit(2 if isinstance(error, UserError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


def _is_denied(error: Exception) -> bool:
    """Whether keys are wrong or absent. Unlike the system's errors, s3fs's have no number."""
    if isinstance(error, PermissionError):
        return error.errno is None
    return type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError")


def _print_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from knc_dask.search.kernels.paths import active_path

        click.echo(f"knc-dask {VERSION} (search path: {active_path()})")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and the search kernel that this CPU uses.",
)
def main() -> None:
    """Reduce labelled data to a few cliques, and classify new rows by them."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # labels may hold what its encoding cannot
        sys.stdout.reconfigure(errors="backslashreplace")
