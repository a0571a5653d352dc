import pytest


@pytest.fixture(scope="session", params=["auto", "nnls", "bvls", "block-pivoting"])
def method(request):
    """Every method that takes x ≥ 0."""
    return request.param


@pytest.fixture(scope="session", params=["auto", "bvls", "block-pivoting"])
def box_method(request):
    """Every method that takes any bounds."""
    return request.param
