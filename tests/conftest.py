"""Ends every run with one line that counts the unit and end-to-end tests together."""


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput") or config.option.collectonly:
        return

    def tests(*outcomes):
        return {report.nodeid for name in outcomes for report in reporter.stats.get(name, [])}

    failed = tests("failed", "error")
    reporter.write_line(f"{len(tests('passed') - failed)} passed, {len(failed)} failed")
