"""Submits a run, follows it, and prints the nodes' health.

Like farmctl it exits with 0 for a pass, 1 for a failure, 2 for bad input, 3 for an incomplete run
and 4 without the coordinator.
"""

import argparse
import sys
from pathlib import Path

# Python's own code for an uncaught error is 1, which here would blame the hardware.
try:
    import grpc

    from farm import Farm, connect
    from gpufarm.v1.health_pb2 import Health
    from gpufarm.v1.run_pb2 import VERDICT_FAIL, VERDICT_PASS, Selection, Verdict
except ImportError as missing:
    print(f"error: {missing}; install the requirements, and run generate.sh", file=sys.stderr)
    sys.exit(2)


def test(farm: Farm, suites: list[str], nodes: list[str]) -> int:
    run = farm.submit(Selection(suites=suites), nodes)
    print(f"run {run.id}: {run.title} on {run.devices} devices", file=sys.stderr)
    for update in farm.watch(run.id):
        run = update.run
        for result in update.troubles:
            print(f"{result.node} {result.attempt.case}: {result.attempt.observation.message}")
    print(f"run {run.id}: {Verdict.Name(run.verdict)}")

    try:
        for node in farm.health(nodes):
            reasons = [*node.findings, *(r for device in node.devices for r in device.reasons)]
            print(f"{node.name}: {Health.Name(node.state)}", *(reason.code for reason in reasons))
    except grpc.RpcError as error:
        print(f"no health report: {error.details()}", file=sys.stderr)
    return {VERDICT_PASS: 0, VERDICT_FAIL: 1}.get(run.verdict, 3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", default="127.0.0.1:7420", metavar="HOST:PORT")
    parser.add_argument("--credentials", type=Path, metavar="DIR", help="for mutual TLS")
    parser.add_argument("--suite", nargs="+", default=[], metavar="PATTERN")
    parser.add_argument("--nodes", nargs="+", default=[], metavar="HOSTLIST")
    flags = parser.parse_args()
    try:
        with connect(flags.coordinator, flags.credentials) as channel:
            return test(Farm(channel), flags.suite, flags.nodes)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except grpc.RpcError as error:
        print(f"error: {error.details()}", file=sys.stderr)
        is_input = error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND)
        return 2 if is_input else 4


if __name__ == "__main__":
    sys.exit(main())
