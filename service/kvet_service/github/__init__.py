"""The pull request bot. `bot.py` shows how its parts work together."""
