import json

import typer

from stylegan_fast.cli.options import Device, Json


def doctor(device: Device = "auto", as_json: Json = False) -> None:
    """Report the backend in use and why, and check each kernel against its reference."""
    from stylegan_fast.devices import resolve_device
    from stylegan_fast.diagnosis import describe_machine, run_checks

    def say(line: str) -> None:
        if not as_json:
            print(line, flush=True)

    resolved = resolve_device(device)
    machine = describe_machine(resolved)
    say(", ".join(f"{name} {version or 'not installed'}" for name, version in machine["versions"].items()))
    say(f"Device: {machine['device']} ({machine['device_name']})\nBackend: {machine['backend']}")
    for name, problem in machine["backends"].items():
        say(f"  {name}: {f'cannot run; {problem}' if problem else 'can run'}")
    say("Checks (relative RMS error):")
    checks = []
    for check in run_checks(resolved):
        checks.append(check._asdict() | {"passed": check.passed})
        outcome = check.failure or f"{check.error:.1e}, limit {check.limit:.0e}"
        say(f"  {'ok' if check.passed else 'FAILED':6} {check.backend:9} {check.name}: {outcome}")
    if as_json:
        print(json.dumps(machine | {"checks": checks}))
    if not all(check["passed"] for check in checks):
        say("To do without the kernels, set STYLEGAN_FAST_BACKEND=reference.")
        raise typer.Exit(1)
