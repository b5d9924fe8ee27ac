"""Jobs as JUnit XML: a suite for each job, and a test for each check and for the verdict."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kvet_schemas.findings import Finding
from kvet_schemas.project import FILE_NAME
from kvet_schemas.reports.results import Result, printable


def render(results: Sequence[Result], mistakes: Sequence[str] = ()) -> str:
    suites = Element("testsuites", name="kernelvet")
    suites.extend([_suite(result) for result in results])
    suites.extend([_mistakes(mistakes)] if mistakes else [])
    _count(suites)
    indent(suites)
    # As ASCII, it is right whatever the encoding of standard output.
    data: bytes = tostring(suites, "us-ascii")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{data.decode()}'


def _suite(result: Result) -> Element:
    job, name = result.job, printable(result.name)
    suite = Element("testsuite", name=name, id=job.id)
    # Without this test, a job that ran nothing would look like one that passed.
    verdict = SubElement(suite, "testcase", classname=name, name="verdict")
    if job.verdict == "fail":
        _fail(verdict, result, job.findings)
    if job.bad_input or job.verdict not in ("pass", "fail"):
        SubElement(verdict, "error", type=result.state, message=printable(job.explanation or ""))
    if result.ran_on:
        SubElement(verdict, "system-out").text = printable(f"ran on {result.ran_on}")
    for check in job.checks:
        test = SubElement(suite, "testcase", classname=printable(f"{name}.{check.mode}"))
        test.attrib |= {"name": printable(check.case.id), "time": f"{check.duration_s:.3f}"}
        if check.outcome == "failed":
            _fail(test, result, check.findings)
        elif check.outcome != "passed":
            SubElement(test, check.outcome, message=printable(check.reason or ""))
    _count(suite)
    return suite


def _mistakes(mistakes: Sequence[str]) -> Element:
    suite = Element("testsuite", name=FILE_NAME)
    for number, mistake in enumerate(mistakes, 1):
        test = SubElement(suite, "testcase", classname=FILE_NAME, name=f"mistake {number}")
        SubElement(test, "error", type="mistake", message=printable(mistake))
    _count(suite)
    return suite


def _fail(test: Element, result: Result, findings: Sequence[Finding]) -> None:
    errors = [finding for finding in findings if finding.severity == "error"]
    failure = SubElement(test, "failure")
    failure.text = "\n\n".join(map(result.explain, errors))
    if errors:
        failure.attrib |= {"type": errors[0].kind, "message": printable(errors[0].message)}
        if (place := errors[0].location) and (path := result.path(place.file)):
            test.attrib |= {"file": path, "line": str(place.line)}


def _count(parent: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    parent.attrib |= {name: str(len(list(parent.iter(tag)))) for name, tag in tags.items()}
