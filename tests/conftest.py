def pytest_addoption(parser):
    parser.addoption("--outcomes", metavar="FILE", help="where to write a line for each test, as tools/dev counts them")


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("outcomes"):
        with open(path, "w") as lines:
            for kind, outcome in [
                ("passed", "passed"),
                ("failed", "failed"),
                ("error", "failed"),
                ("skipped", "skipped"),
            ]:
                for report in terminalreporter.getreports(kind):
                    reason = report.longrepr[-1] if report.skipped else ""
                    print(outcome, f"pytest: {report.nodeid}", reason, sep="\t", file=lines)
