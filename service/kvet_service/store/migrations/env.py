from alembic import context

# It adds the bot's tables to the others, whether or not this lab has a bot.
from kvet_service.store.bot_tables import DeliveryRow

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=DeliveryRow.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
