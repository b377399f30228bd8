from typing import Annotated

from typer import Exit, Option


def doctor(
    device: Annotated[str, Option(help="auto, cpu, cuda or mps")] = "auto",
    precision: Annotated[str, Option(help="auto, fp32, tf32, bf16 or fp16")] = "auto",
) -> None:
    """Show what a minBERT trial would run on here, and check that it computes correctly."""
    from trainables.minbert.config.settings import WrittenSettings
    from trainables.validation import validated

    validated(WrittenSettings, {"device": device, "precision": precision}, "option")

    from trainables.minbert.diagnosis import checks

    for name, value in checks.describe(device, precision):
        print(f"{name + ':':<15}{value}", flush=True)
    print("\nOn a small BERT with random weights:")
    failed = False
    for name, finding, advice in checks.run_checks(device, precision):
        verdict = {True: "ok", False: "FAILED", None: "skipped"}[finding.passed]
        print(f"{name + ':':<15}{verdict} ({finding.detail})", flush=True)
        if finding.passed is False:
            print(f"{'':<15}{advice}")
            failed = True
    raise Exit(int(failed))
