"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

import hashlib
import inspect
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from filelock import FileLock, Timeout
from jsonargparse import set_loader
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from palm_lightning.data.splits import Split
from palm_lightning.data.summary import summarise, supported_far
from palm_lightning.errors import InputError
from palm_lightning.files import replacing, require_writable, write_text
from palm_lightning.runs import Checkpoint, Run
from palm_lightning.training.checkpoints import AtomicCheckpointIO, Interrupted, RunCheckpoints, requeue_job
from palm_lightning.training.cluster import gather_objects, launch_options
from palm_lightning.training.configs import load_yaml
from palm_lightning.training.data import PalmData
from palm_lightning.training.detection import DetectionMeasuring
from palm_lightning.training.loggers import History, WandbOptions, wandb_logger, wandb_mode
from palm_lightning.training.module import PalmModule
from palm_lightning.training.parser import Parser
from palm_lightning.training.progress import Progress
from palm_lightning.training.quiet import quiet_libraries
from palm_lightning.training.resume import require_same_run
from palm_lightning.training.summary import run_summary
from palm_lightning.training.tuning import default_precision
from palm_lightning.training.verification import VerificationMeasuring

_HEADER = "# The full config of this palm_lightning run.\n"


def _measured_model(config: dict[str, Any]) -> list[Any]:
    return [config["model"]["init_args"].get(part) for part in ("backbone", "matcher", "network")]


class PalmCLI(LightningCLI):
    """Parses a command's arguments and sets up its run. Call the method of the command's name to run it."""

    model: PalmModule
    datamodule: PalmData

    def __init__(self, command: str, arguments: list[str], name: str) -> None:
        self.command, self.name = command, name
        quiet_libraries()
        set_loader("palm_yaml", load_yaml, exceptions=(yaml.YAMLError,))
        super().__init__(
            PalmModule,
            PalmData,
            subclass_mode_model=True,
            args=arguments,
            run=False,
            seed_everything_default=0,
            trainer_defaults={"num_sanity_val_steps": 0, "sync_batchnorm": True, "enable_model_summary": False},
            parser_class=Parser,
            parser_kwargs={
                "prog": f"palm-lightning {command}",
                "parser_mode": "palm_yaml",
                "dump_header": None,
                "arguments": arguments,
            },
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--wandb", type=WandbOptions, default=WandbOptions())
        parser.add_argument("--published", type=str | None, help="The paper's recipe to print beside the results.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to use instead of the run's own.")
        parser.add_argument("--checkpoint_minutes", type=float, default=10.0, help="The longest time between saves.")
        parser.add_argument("--prepare_only", action="store_true", help="Build shards and fetch weights, then stop.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.seed_everything is False:
            raise InputError("The stream needs a seed. Give --seed_everything a number.")
        for name, parameter in inspect.signature(PalmData).parameters.items():
            if config.data[name] is None and parameter.default is not None:  # jsonargparse lets any option be null
                self.parser.error(f'Option "data.{name}" is empty. Give it a value, or remove it.')
        if config.trainer.default_root_dir is None:
            parts = [self.name, os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None]
            parts.append(None if config.data.fold is None else f"fold{config.data.fold}")
            config.trainer.default_root_dir = Path("runs", "-".join(filter(None, parts)))
        self.run = Run(Path(config.trainer.default_root_dir))
        self.settings = load_yaml(self.parser.dump(config, skip_none=False, format="yaml"))
        self.settings |= {"ckpt_path": None, "prepare_only": False}

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, TypeError) as error:  # a constructor refused its arguments, and jsonargparse wrapped that
            cause: BaseException = error
            while not isinstance(cause, InputError) and (cause.__cause__ or cause.__context__):
                cause = cause.__cause__ or cause.__context__ or cause
            raise InputError(str(cause)) from error
        except MisconfigurationException as error:
            raise InputError(str(error)) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init.trainer.as_dict()
        options |= launch_options(options)
        on_gpu, callbacks = options["accelerator"] == "cuda", options["callbacks"] or []
        callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
        self.measuring = (VerificationMeasuring if self.model.kind == "verifier" else DetectionMeasuring)(
            self.run.folder
        )
        self.checkpoints = RunCheckpoints(self.run, self.measuring, self.config.checkpoint_minutes)
        self.wandb = self.config_init.wandb
        self.uses_wandb = (
            options["logger"] is not False and self.command == "fit" and wandb_mode(self.wandb) != "disabled"
        )
        if options["enable_progress_bar"] is None:
            options["enable_progress_bar"] = sys.stdout.isatty() or any(isinstance(c, ProgressBar) for c in callbacks)
        self.history = History(self.run.history)
        own = [] if isinstance(options["logger"], bool | None) else options["logger"]
        return Trainer(
            **options
            | {
                "callbacks": [self.measuring, Progress(self.wandb.log_images), *callbacks, self.checkpoints],
                "enable_checkpointing": True,
                "logger": [self.history, *(own if isinstance(own, list) else [own])]
                if self.command == "fit"
                else False,
                "plugins": [*options["plugins"], AtomicCheckpointIO()],
                "precision": options["precision"] or default_precision(on_gpu),
                "benchmark": not options["deterministic"] if options["benchmark"] is None else options["benchmark"],
            }
        )

    def fit(self) -> None:
        trainer, model, data = self.trainer, self.model, self.datamodule
        self.checkpoints.listen("SIGUSR1")
        self._open_data()
        if self.config.prepare_only:
            model.start_new_run(data)
            return
        resume_from = self.config.ckpt_path or (self.run.last if self.run.last.exists() else None)
        with self._own_folder():
            checkpoint = Checkpoint(resume_from) if resume_from else None
            if self.run.last.exists() and self.config.ckpt_path:
                require_same_run(self.run, Checkpoint(self.run.last), model.record)
            if checkpoint:
                require_same_run(self.run, checkpoint.require_resumable(), model.record)
                trainer.print(f"Continuing {self.run.folder} from step {checkpoint.step}.", flush=True)
            else:
                model.start_new_run(data)
            if trainer.is_global_zero:
                self._start_folder(checkpoint)
            try:
                trainer.fit(
                    model, datamodule=data, ckpt_path=checkpoint.path if checkpoint else None, weights_only=True
                )
                self._test_chosen()
            except Interrupted as interruption:
                self._stop(interruption.requeue)
            finally:
                self._close_wandb()

    def validate(self) -> None:
        self._restore()
        self.trainer.validate(self.model, datamodule=self.datamodule, verbose=False)
        self._print_summary()

    def test(self) -> None:
        self._restore()
        self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
        self._print_summary()

    def predict(self) -> None:
        self._restore()
        ranks = gather_objects(self.trainer.predict(self.model, datamodule=self.datamodule))
        if not self.trainer.is_global_zero:
            return
        outputs: list[Any] = [batch for batches in ranks for batch in batches or []]
        arrays = {key: torch.cat([batch[key] for batch in outputs]).numpy() for key in outputs[0]}
        rows = arrays.pop("row")
        order = np.argsort(rows)[(rows < 0).sum() :]
        path = self.measuring.results.folder / "predictions.npz"
        with replacing(path) as partial:
            names = [self.datamodule.shards.name(row) for row in rows[order]]
            np.savez(partial, names=names, **{key: array[order] for key, array in arrays.items()})  # type: ignore[arg-type]
        print(f"Wrote {', '.join(arrays)} of {len(order):,} test images to {path}.")

    def _open_data(self) -> None:
        data = self.datamodule
        data.seed = self.config.seed_everything
        data.open(self.model.data_kind, training=self.command == "fit")
        self.model.record |= {
            "config": self.settings,
            "data": data.identity(),
            "shards": str(data.shards.folder.resolve()),
        }
        self.trainer.print(summarise(data.shards, data.split), flush=True)

    def _own_folder(self) -> Any:
        """Rank 0 holds the folder while it trains, so a job that is submitted twice can't mix two runs."""
        require_writable(self.run.folder)
        if not self.trainer.is_global_zero:
            return nullcontext()
        try:
            return FileLock(self.run.folder / ".lock").acquire(timeout=5)
        except Timeout as error:
            raise InputError(f"Another process is training in {self.run.folder}. Let it end first.") from error

    def _start_folder(self, checkpoint: Checkpoint | None) -> None:
        run = self.run
        ours = run.last.exists() or (run.config.exists() and run.config.read_text("utf-8").startswith(_HEADER))
        foreign = [path for path in (run.config, run.history, run.metrics, run.best) if path.exists() and not ours]
        if foreign or (not checkpoint and run.metrics.exists()):
            raise InputError(
                f"{(foreign or [run.metrics])[0]} belongs to something that can't be continued, and would be "
                "overwritten. Choose another --trainer.default_root_dir."
            )
        for leftover in run.last.parent.glob(".partial-*"):
            leftover.unlink()
        write_text(run.config, _HEADER + yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))
        self.history.rewind(checkpoint.step if checkpoint else 0)
        if self.uses_wandb:
            logger = wandb_logger(run, self.wandb, self.name, self.config.data.fold)
            logger.experiment.config.update(self.settings, allow_val_change=True)
            self.trainer.loggers = [*self.trainer.loggers, logger]

    def _test_chosen(self) -> None:
        trainer, model, data = self.trainer, self.model, self.datamodule
        model.restore(Checkpoint(self.run.folder))
        if data.split.watched == "val" and trainer.limit_val_batches:
            trainer.validate(model, datamodule=data, verbose=False)
        if trainer.limit_test_batches:
            trainer.test(model, datamodule=data, verbose=False)
            self._print_summary()

    def _restore(self) -> None:
        checkpoint = Checkpoint(self.config.ckpt_path or self.run.folder)
        self.model.restore(checkpoint)
        self._open_data()
        # The run's own result files describe its own data and chosen weights, and `threshold` relies on them.
        if self.run.last.exists() or self.run.best.exists():
            tested, own = (
                [record["data"], vars(Split.of(record["config"]["data"])), _measured_model(record["config"])]
                for record in (self.model.record, checkpoint.record)
            )
            if tested != own or not checkpoint.path.samefile(self.run.chosen()):
                digest = hashlib.sha256(json.dumps([tested, str(checkpoint.path.resolve())]).encode()).hexdigest()
                self.measuring.results = Run(self.run.folder / "other-tests" / digest[:8])

    def _print_summary(self) -> None:
        if self.trainer.is_global_zero:
            far = supported_far(self.datamodule.shards, self.datamodule.split)
            print(run_summary(self.measuring.results, self.measuring.latest, self.config.published, far), flush=True)

    def _stop(self, requeue: bool) -> None:
        self.trainer.print(f"Saved at step {self.trainer.global_step}. The same command continues the run.", flush=True)
        self._close_wandb()  # first, since requeueing ends the job
        if requeue and self.trainer.is_global_zero and requeue_job():
            print("Requeued.", flush=True)
        raise SystemExit(0 if requeue else 143)

    def _close_wandb(self) -> None:
        wandb = sys.modules.get("wandb")
        if self.uses_wandb and wandb and wandb.run:
            offline = wandb.run.offline
            wandb.finish()
            if offline:
                print(
                    f"wandb logged offline. To upload: "
                    f"wandb login && wandb sync --append {self.run.folder}/wandb/offline-run-*"
                )
