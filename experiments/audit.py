"""Finds wrong labels, duplicates, leaks, outliers and blank pictures. It changes no picture.

    python -m experiments.audit --data photos/ --out audit/

audit.html shows the pictures, and audit.csv lists them. Training with --exclude audit.csv does
without those that you leave in the list.
"""

from experiments.cli.auditing import AuditFlags
from experiments.cli.command import command

main = command("audit", __doc__, AuditFlags, "experiments.auditing.running:run_audit")

if __name__ == "__main__":
    raise SystemExit(main())
