import numpy as np

import leastwise as lw
from leastwise.cli.tables.table import Layout, read_table
from support import assert_allclose


def test_read_table_nist_files_match_loadtxt(shared_data):
    paths = sorted(shared_data.glob("nist-strd/*/*.dat"))
    assert len(paths) == 38
    for path in paths:
        table = read_table(path.read_bytes(), Layout())
        assert (path.name, table.names[0], table.line_numbers[0]) == (path.name, "y", 61)
        np.testing.assert_array_equal(
            np.array([table.parse_column(j) for j in table.numeric_columns]).T, np.loadtxt(path, skiprows=60)
        )


def test_read_table_gold_xanes_mixture_matches_reference(shared_data):
    def read_spectrum(name):
        table = read_table((shared_data / "field" / "gold-xanes" / f"{name}.dat").read_bytes(), Layout())
        return table.parse_column(table.find_column("energy")), table.parse_column(table.find_column("munorm"))

    energy, absorption = read_spectrum("unknown")
    near_edge = (energy >= 11870) & (energy <= 12030)
    standards = np.column_stack([np.interp(energy[near_edge], *read_spectrum(f"s{k}")) for k in range(1, 7)])
    mixture = lw.nnls(standards, absorption[near_edge])
    # Computed independently, with SciPy, and given to seven decimals.
    assert_allclose(mixture.x, [0.3137767, 0.4649976, 0.0592304, 0, 0.0676956, 0.0917490], 0, 5e-8)
    assert_allclose(2 * mixture.cost, 1.5619043e-3, 1e-7)
