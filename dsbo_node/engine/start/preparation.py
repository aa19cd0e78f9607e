"""From a plan to a `Setup`: files are read once, and the agents agree at every start."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.seeding import seed_torch
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.founding import Founding
from dsbo_node.engine.start.loading import Loader
from dsbo_node.engine.start.private_coverage import require_covered
from dsbo_node.engine.start.private_start import agree_on_scales
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.warm_start import WarmStart, has_own_rows
from dsbo_node.errors import some
from dsbo_node.plan import Plan
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.problem import defines
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.summaries.setup import SetupSummary, require_same


class Preparation:
    """Lives as long as its process, so that a recovery reads nothing again."""

    def __init__(
        self,
        plan: Plan,
        held: range,
        warn: Warn,
        ledger: Path | None = None,
        is_real_node: bool = False,
    ) -> None:
        self._is_real_node = is_real_node
        self.ledger = PrivacyLedger(ledger) if plan.run.privacy else None
        self._plan, self._held, self._warn = plan, held, warn
        self._founded_by: str | None = None
        self._load()

    def _load(self) -> None:
        run = self._plan.run
        seed_torch(run.seed, run.device)
        self._problem = build_problem(run.problem)
        self._loader = Loader(
            self._plan, self._problem, self._held, self._warn, self.ledger, self._is_real_node
        )
        self._agents = self._loader.agents
        self._warm_start = (
            WarmStart(run.init_from, self._agents, self._warn) if run.init_from else None
        )
        self._alone: Setup | None = None

    def agree(
        self,
        transport: Transport,
        founding: Founding | None = None,
        founders: Collection[str] | None = None,
    ) -> Setup:
        """The same calls at every start, since a node that has restarted needs the others' part.

        It fills in what `founding` lacks. The setup is of all agents that this process holds.
        """
        founding = founding or Founding()
        if self._founded_by not in (None, founding.graph):
            self._load()  # the run has begun again with other members, and so another schema
        self._founded_by = founding.graph
        earlier = self._warm_start.survey(transport) if self._warm_start else None
        if earlier and earlier.inputs and not founding.schema:
            founding.schema = earlier.inputs.schema
        founders = set(founders or self._plan.graph.names)
        splits: Mapping[str, EarlierSplits] = {}
        if self._warm_start and earlier and founding.follows_earlier_splits:
            founding.earlier_sites = founding.earlier_sites or earlier.recording_sites
            splits = self._warm_start.earlier_splits(founding.earlier_sites or (), self._plan)
        self._loader.split(transport.merge, founding, founders, splits)
        self._loader.agree(transport.merge, founding, founders)
        founding.checked_sites = founding.checked_sites or sorted(founders)
        if self._alone is None:
            self._alone = self._set_up_alone(founding)
        setup = self._alone
        founding.shapes = founding.shapes or setup.shapes()
        require_same(
            founding.shapes, "in the run so far", setup.shapes(), f"at {self._agents[0].name}"
        )
        agreed = transport.merge(
            SetupSummary(
                site=self._agents[0].name,
                settings=self._plan.shared_settings() | setup.shapes(),
                totals=setup.rows,
                extremes=setup.extremes,
                sites_without_trusted_rows=tuple(self._sites_without_trusted_rows(setup)),
            )
        )
        if untrusted := agreed.sites_without_trusted_rows:
            message = (
                f"no trusted rows at {some(sorted(untrusted))}, so validation there uses labels "
                "that may be wrong too; give a `val` file, or name a column as data.trusted"
            )
            self._warn(RunWarning(WarningKind.NO_TRUSTED_ROWS, message))
        setup = replace(
            setup,
            rows=agreed.totals,
            extremes=agreed.extremes,
            norms_are_settled=founding.pinned_norms is not None,
            curators=list(self._loader.curators.values()),
        )
        if setup.curators:
            require_covered(setup)
            if founding.private_scales is None:
                founding.private_scales = agree_on_scales(setup, founders, transport)
            setup = replace(setup, private_scales=founding.private_scales)
        if self._warm_start and earlier:
            setup = replace(setup, start=self._warm_start.apply(setup, earlier, transport))
        if founding.pinned_norms:
            setup.batch_norms.pin_to(founding.pinned_norms)
        return setup

    def _set_up_alone(self, founding: Founding) -> Setup:
        plan, loader = self._plan, self._loader
        setup = Setup.alone(
            plan.run, self._problem, self._agents, loader.take(), self._warn, loader.min_rows
        )
        if plan.run.init_from and not founding.follows_earlier_splits:
            # Any row may have been fitted, so the splits promise nothing to a later run.
            setup = replace(setup, origins=[replace(o, split_record=None) for o in setup.origins])
        sites = sorted({*plan.everyone, *(founding.earlier_sites or ())})
        # Where one set is divided, a row that is new to a site may have been fitted at another.
        recording_sites = sites if has_own_rows(plan.run) else None
        return replace(setup, refusal=loader.refusal, recording_sites=recording_sites)

    def _sites_without_trusted_rows(self, setup: Setup) -> list[str]:
        """Return none if the problem does not need such rows."""
        if not (setup.run.problem.needs_trusted_rows or defines(setup.problem, "suspicion")):
            return []
        held = zip(setup.agents, setup.origins, strict=True)
        return [agent.name for agent, origin in held if not origin.trusted]
