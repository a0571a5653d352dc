from block_fixtures import *  # noqa: F403
