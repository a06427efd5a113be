"""Alembic's entry point, which `upgrade_schema` runs."""

from alembic import context

from erc_services.history.schema import VERSION_TABLE_NAME

if hasattr(context, "config"):  # absent on a plain import
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE_NAME)
    context.run_migrations()
