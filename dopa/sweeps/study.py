"""An Optuna study whose trials are runs."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, cast

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from dopa import files, remote
from dopa.config import scanning, sources, statements
from dopa.errors import DopaError
from dopa.metrics.console import Console
from dopa.sweeps import search_space
from dopa.sweeps.grid import check_config
from dopa.sweeps.job import fingerprint
from dopa.sweeps.running import Launcher, create_folder
from dopa.sweeps.trial import Goal, TrialJob

_JOURNAL = "study.jsonl"
_MOST_FIRST_FAILURES = 3


class Search:
    """Creating it checks the config at the ends of the search space."""

    def __init__(
        self,
        launcher: Launcher,
        config: list[statements.Statement],
        space: search_space.Space,
        goal: Goal,
    ) -> None:
        self._launcher, self._config, self._space = launcher, config, space
        self._base_dir, self._say = launcher.base_dir, Console().say
        tried = [check_config(self._config_with(each)) for each in search_space.extremes(space)]
        self._wants_gpu = any(settings.device != "cpu" for settings in tried)
        phase = "eval" if all(settings.evaluation_steps for settings in tried) else "train"
        self._goal = goal._replace(metric=goal.metric or f"{phase}_average_return")

    def run(self, trials: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        folder = create_folder(self._base_dir)
        try:
            lock = filelock.FileLock(folder / ".dopa.lock").acquire(timeout=0)
        except filelock.Timeout:
            raise DopaError(
                f"Another process is already tuning in {self._base_dir}. Stop it, or choose "
                "another --base_dir."
            ) from None
        with lock:
            self._open()
            done = len(self._study.trials) - len(self._trials(TrialState.RUNNING))
            self._say(f"{trials} trials in {self._base_dir}, of which {done} had ended.")
            if done < trials:
                self._run(trials, done)

    def write_best(self, gin_files: list[str], gin_bindings: list[str]) -> None:
        """The file has no seeds, so that its scores can be measured on others."""
        if not self._trials(TrialState.COMPLETE):
            raise DopaError("No trial is complete. Mend the cause above, or raise --trials.")
        name = (best := self._study.best_trial).user_attrs["folder"]
        lines = [f"# The best of {len(self._study.trials)} trials: {name}."]
        for path in sources.find_files(gin_files):
            lines.append(f"include {path.name if path.parent == sources.SHIPPED else str(path)!r}")
        for each in statements.read([], [*gin_bindings, *search_space.as_lines(best.params)]):
            if isinstance(each, statements.Import):
                lines.append(f"import {each.module}")
            elif isinstance(each, statements.Binding):
                lines.append(f"{each.label} = {scanning.spell_plainly(repr(each.value))}")
        path = remote.working_folder(self._base_dir) / "best.gin"
        files.write_atomically(path, "\n".join([*lines, ""]).encode())
        self._upload(path.name)
        self._say(
            f"The best is {name}, with {self._goal.metric} {best.value:.6g}. "
            "It was picked for that score, so measure it anew on other seeds:\n"
            f"    python -m dopa.sweep --gin_files={path} --seeds 0 1 2 "
            "--base_dir=DIR"
        )

    def _open(self) -> None:
        """Each config and search has a study of its own, but only one may have got anywhere."""
        journal = remote.working_folder(self._base_dir) / _JOURNAL
        if isinstance(self._base_dir, remote.Address):
            journal.unlink(missing_ok=True)
            self._base_dir.download([_JOURNAL], journal.parent)
        if journal.exists():  # a kill may have torn its last line
            files.write_atomically(journal, b"".join(journal.read_bytes().rpartition(b"\n")[:2]))
        storage = JournalStorage(JournalFileBackend(str(journal), cast(Any, _Unlocked())))
        search = sorted(self._space.items()), self._goal.metric, self._goal.better
        name = files.checksum(fingerprint(self._config) + repr(search).encode())[:16]
        others = [
            trial
            for other in optuna.get_all_study_names(storage)
            if other != name
            for trial in optuna.load_study(study_name=other, storage=storage).trials
        ]
        if any(trial.state == TrialState.COMPLETE for trial in others):
            raise DopaError(
                f"The study in {self._base_dir} has other settings, seeds, ranges or another "
                "metric. Go back to its command, or choose another --base_dir."
            )
        self._study = optuna.create_study(
            storage=storage, study_name=name, direction=self._goal.direction, load_if_exists=True
        )
        self._storage, self._other_trials = storage, len(others)
        for trial in self._trials(TrialState.RUNNING):
            if "folder" not in trial.user_attrs:  # a kill came while it was being drawn
                self._study.tell(trial.number, state=TrialState.FAIL)

    def _run(self, trials: int, done: int) -> None:
        endings = self._launcher.run(
            lambda _: self._jobs(trials), trials - done, self._wants_gpu, lazily=True
        )
        with contextlib.closing(endings):
            job: Any
            for count, (job, problem) in enumerate(endings, 1):
                ending = self._tell(job, problem)
                sample = ", ".join(search_space.as_lines(self._study.trials[job.number].params))
                self._say(f"[{done + count}/{trials}] {job.name} ({sample}) {ending}")
                if count >= _MOST_FIRST_FAILURES and not self._trials(TrialState.COMPLETE):
                    raise DopaError(
                        f"The first {count} trials failed. Mend the cause, or run the same command "
                        f"to try further ones. The last one's log: {job.log}"
                    )

    def _jobs(self, trials: int) -> Iterator[TrialJob]:
        cut_short = self._trials(TrialState.RUNNING)
        new = (self._ask() for _ in range(trials - len(self._study.trials)))
        return map(self._job_for, itertools.chain(cut_short, new))

    def _ask(self) -> FrozenTrial:
        # Seeded by the trial, or a resumed study would draw its first samples again.
        seed = len(self._study.trials)
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        trial = self._study.ask(self._space)
        trial.set_user_attr("folder", f"trial_{self._other_trials + trial.number}")
        self._upload()
        return self._study.trials[trial.number]

    def _job_for(self, trial: FrozenTrial) -> TrialJob:
        name, lines = trial.user_attrs["folder"], search_space.as_lines(trial.params)
        settings = check_config(config := self._config_with(trial.params))
        has_alternatives = any("@" in line for line in lines)  # each may use other settings
        return TrialJob(
            name,
            self._base_dir / name,
            config,
            settings.device,
            trial.number,
            self._goal,
            settings.seeds,
            settings.num_iterations,
            self._trials(TrialState.COMPLETE),
            must_use=[] if has_alternatives else lines,
        )

    def _tell(self, job: TrialJob, problem: str | None) -> str:
        curve = {} if problem else job.read_curve(job.location)
        trial = self._reopen(job.number)
        for iteration in curve.keys() - self._study.trials[job.number].intermediate_values.keys():
            trial.report(curve[iteration], iteration)
        if not curve:
            self._study.tell(trial, state=TrialState.FAIL)
            ending = f"failed: {problem or f'It has no value of {self._goal.metric}.'}"
        elif job.was_pruned:
            self._study.tell(trial, state=TrialState.PRUNED)
            ending = f"was pruned at {curve[max(curve)]:.6g}, after iteration {max(curve)}"
        else:
            self._study.tell(trial, curve[max(curve)])
            ending = f"scored {curve[max(curve)]:.6g}"
        self._upload()
        return ending

    def _reopen(self, number: int) -> optuna.Trial:
        """An earlier process may have asked for it."""
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self._study, trial_id)

    def _upload(self, name: str = _JOURNAL) -> None:
        if isinstance(self._base_dir, remote.Address):
            content = (remote.working_folder(self._base_dir) / name).read_bytes()
            (self._base_dir / name).write_bytes(content)

    def _trials(self, state: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(states=[state])

    def _config_with(self, sample: dict[str, Any]) -> list[statements.Statement]:
        return self._config + statements.read([], search_space.as_lines(sample))


class _Unlocked:
    """The folder's lock serves. Optuna's own is a file, which a kill would leave behind."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
