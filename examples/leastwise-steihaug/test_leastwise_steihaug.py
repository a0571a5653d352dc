from leastwise.testing import parametrize_with_checks


@parametrize_with_checks("steihaug")
def test_conformance(check):
    check()
