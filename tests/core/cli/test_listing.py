import leastwise as lw
from core.registry.installing import evaluate_expression, install_plugin, make_plugin_source, run_python
from leastwise.cli import main


def parse_sections(text):
    return {section.split()[0]: section for section in text.split("\n\n")}


def test_list_overview_names_every_solver_backend_and_collection(capsys):
    assert main(["list"]) == 0
    sections = parse_sections(capsys.readouterr().out)
    for title, table in (("Solvers", lw.solvers()), ("Backends", lw.backends()), ("Problems", lw.problems())):
        assert {line.split()[0] for line in sections[title].splitlines()[1:]} == {name.split("/")[0] for name in table}


def test_list_name_prints_details(capsys):
    main(["list", "nist"])
    assert len(capsys.readouterr().out.splitlines()) == 1 + 54
    main(["list", "scipy-trf"])
    assert lw.solvers()["scipy-trf"].known_failures["budget"] in capsys.readouterr().out


def test_list_unknown_name_suggests_closest(capsys):
    assert main(["list", "solver"]) == 2
    assert "Did you mean 'solvers'?" in capsys.readouterr().err


def test_list_unusable_plugins_are_classified_and_sanitized(tmp_path):
    unsafe_text = r"'[bold]a[/bold]\x1b[2J\n  forged  line\u202e'"
    install_plugin(tmp_path, "noisy", make_plugin_source(f"Method('noisy', compute_step, summary={unsafe_text})"))
    install_plugin(tmp_path, "unloadable", f"raise RuntimeError({unsafe_text})")
    without_lmfit = "import sys; sys.modules['lmfit'] = None; from leastwise.cli import main; sys.exit(main(['list']))"

    process = run_python(tmp_path, "-c", without_lmfit)

    sections = parse_sections(process.stdout)
    assert process.returncode == 0
    assert "pip install lmfit" in sections["Unavailable"]
    assert "lmfit" not in sections["Broken"] + sections["Solvers"]
    assert sections["Broken"].splitlines()[-1].split()[:4] == [
        "unloadable",
        "unloadable",
        "RuntimeError:",
        "[bold]a[/bold]",
    ]
    assert "[bold]a[/bold]" in sections["Solvers"]
    assert all(line.isprintable() and not line.startswith("  forged") for line in process.stdout.split("\n"))


def test_list_overview_imports_no_heavy_package(tmp_path):
    setup = "import sys\nfrom leastwise.cli import main\nmain(['list'])"
    loaded = evaluate_expression(tmp_path, "list(sys.modules)", setup)
    assert {"numba", "scipy", "matplotlib", "lmfit", "mpmath", "dask", "pytest"}.isdisjoint(loaded)
