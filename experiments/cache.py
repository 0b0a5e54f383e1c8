"""Shows the size of what is kept between runs, by kind, or clears it.

python -m experiments.cache
python -m experiments.cache --clear
python -m experiments.cache --clear data
"""

from experiments.cli.command import command
from experiments.settings.uses import CacheUpkeep

main = command("cache", __doc__, CacheUpkeep, "experiments.cli.cache:show_or_clear")

if __name__ == "__main__":
    raise SystemExit(main())
