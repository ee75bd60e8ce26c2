"""The one training loop, for flows, classifiers and anything else with a per-example `loss`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.checkpoint import Optimiser, Weights, load_checkpoint, save_checkpoint
from surrogate_core.flows.kernels.cuda_graph import CudaGraph
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.soap import Soap
from surrogate_core.seeds import derive_seed

EVALUATION_BATCH = 4000
_random_state_lock = RLock()


class Examples:
    """The arguments of a model's `loss`, one row an example, with optional positive weights."""

    def __init__(self, *columns: Tensor, weight: Tensor | None = None) -> None:
        self.columns = columns
        self.weight = None if weight is None else (weight / weight.mean()).float()

    def __len__(self) -> int:
        return len(self.columns[0])

    def to(self, device: torch.device) -> "Examples":
        weight = None if self.weight is None else self.weight.to(device)
        return Examples(*(column.to(device) for column in self.columns), weight=weight)

    def losses(self, model: Any, rows: Tensor) -> Tensor:
        losses = model.loss(*(column.index_select(0, rows) for column in self.columns))
        return losses if self.weight is None else losses * self.weight[rows]


@dataclass
class History:
    """One entry a round."""

    steps: list[int] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_round(self) -> int:
        return self.validation.index(min(self.validation))


@contextmanager
def fork_random_state(seed: int) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random state as it was. Other threads wait: they share it."""
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0  # a run on the CPU must not wake them
    with _random_state_lock, torch.random.fork_rng(range(gpus)):
        (torch if gpus else torch.default_generator).manual_seed(seed)
        yield


@torch.no_grad()
def compute_example_losses(model: nn.Module, examples: Examples) -> Tensor:
    rows = torch.arange(len(examples), device=examples.columns[0].device)
    return torch.cat([examples.losses(model, batch) for batch in rows.split(EVALUATION_BATCH)])


def train(
    model: nn.Module,
    training: Examples | Callable[[], Examples],
    validation: Examples | Callable[[], float],
    schedule: Schedule,
    *,
    seed: int = 0,
    checkpoint: Path | None = None,
    progress: Callable[..., None] | None = None,
) -> History:
    """Minimise the mean of `model.loss(*columns)` on the model's device, and leave it at its best validation loss.

    A function as `training` supplies fresh examples for each round; one as `validation` returns the loss itself.
    `progress(done, total, **losses)` hears of every step. All of a round's randomness, torch's own included, comes
    from `seed` and the round's number, so going on from `checkpoint` gives what an unbroken training gives.
    A model whose loss meets the conditions of `CudaGraph` sets `supports_cuda_graph`, and then trains faster on a GPU.
    """
    device = next(model.parameters()).device
    training = training.to(device) if isinstance(training, Examples) else training
    validation = validation.to(device) if isinstance(validation, Examples) else validation
    optimiser = _create_optimiser(model, schedule)
    history, kept = History(), {"average": _copy_weights(model)}
    if checkpoint is not None and checkpoint.exists():
        kept, details = load_checkpoint(checkpoint, optimiser)
        history = History(**details)
        model.load_state_dict(kept["current"])
        kept["average"] = {name: value.to(device) for name, value in kept["average"].items()}

    rounds = min(schedule.rounds, schedule.steps)
    for number in range(len(history.steps), rounds):
        if history.steps and number - history.best_round > (schedule.early_stopping_rounds or math.inf):
            break
        steps = range(number * schedule.steps // rounds, (number + 1) * schedule.steps // rounds)
        with fork_random_state(derive_seed(seed, "round", number)):
            if isinstance(training, Examples):
                examples, batches = training, _iter_batches(training, schedule.batch, steps, seed)
            else:
                examples = training().to(device)
                batches = _iter_batches(examples, schedule.batch, range(len(steps)), derive_seed(seed, number))
            rows = zip(steps, batches, strict=True)
            loss = _train_round(model, optimiser, examples, rows, schedule, kept["average"], progress)

        kept["current"] = _copy_weights(model)
        if schedule.average:
            model.load_state_dict(kept["average"])
        history.steps.append(steps.stop)
        history.training.append(loss)
        history.validation.append(_validate(model, validation, seed))
        if history.best_round == number:
            kept["best"] = _copy_weights(model)
        model.load_state_dict(kept["current"])
        if checkpoint is not None:
            save_checkpoint(checkpoint, kept, optimiser, asdict(history))
        if progress is not None:
            progress(steps.stop, schedule.steps, training_loss=loss, validation_loss=history.validation[-1])
    if not math.isfinite(min(history.validation)):
        raise SurrogateError("The validation loss was never finite. Check the events for extreme values.")
    model.load_state_dict(kept["best"])
    model.eval()
    return history


def _train_round(
    model: nn.Module,
    optimiser: Optimiser,
    examples: Examples,
    batches: Iterator[tuple[int, Tensor]],
    schedule: Schedule,
    average: Weights,
    progress: Callable[..., None] | None,
) -> float:
    model.train()
    named = dict(model.named_parameters())
    parameters, averages = list(named.values()), [average[name] for name in named]

    def differentiate(rows: Tensor) -> tuple[Tensor, ...]:
        """Set the gradients, and return the loss and their norm."""
        for parameter in parameters:
            parameter.grad = None
        loss = examples.losses(model, rows).mean()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(parameters, schedule.clip or math.inf, foreach=True)
        return (torch.stack([loss.detach(), norm]),)

    use_graph = parameters[0].is_cuda and getattr(model, "supports_cuda_graph", False)
    compute_gradients = CudaGraph(differentiate) if use_graph else differentiate
    results: list[Tensor] = []
    for step, rows in batches:
        for group in optimiser.param_groups:
            group["lr"] = schedule.get_learning_rate(step)
        results += compute_gradients(rows)
        if rows.is_cpu:  # a GPU is asked once a round, since asking waits for it
            _check_finite(results[-1][None], step)
        optimiser.step()
        if schedule.average:
            with torch.no_grad():
                memory = max(1, min(schedule.average * schedule.steps, (step + 1) / 5))
                torch._foreach_lerp_(averages, [*parameters], 1 / memory)
        if progress is not None:
            progress(step + 1, schedule.steps)
    _check_finite(stacked := torch.stack(results), step + 1 - len(results))
    return stacked[:, 0].double().mean().item()


def _check_finite(results: Tensor, first_step: int) -> None:
    """`results` has the loss and the gradient's norm of each step from `first_step` on."""
    for step, (loss, norm) in enumerate(results.tolist(), first_step + 1):
        if not math.isfinite(loss + norm):
            raise SurrogateError(
                f"Training diverged at step {step:,}: the loss or its gradient is not finite. "
                "Try another seed or a lower learning rate, and check the events for extreme values."
            )


def _validate(model: nn.Module, validation: Examples | Callable[[], float], seed: int) -> float:
    model.eval()
    # The same noise in every round, so that a stochastic loss does not pick the luckiest one.
    with fork_random_state(derive_seed(seed, "validation")), torch.no_grad():
        loss = (
            compute_example_losses(model, validation).mean().item()
            if isinstance(validation, Examples)
            else validation()
        )
    return loss if math.isfinite(loss) else math.inf


def _iter_batches(examples: Examples, batch: int, steps: range, seed: int) -> Iterator[Tensor]:
    """The rows of each step: shuffled anew in every epoch, as a function of the step alone."""
    size = len(examples)
    per_epoch = max(size // batch, 1)
    for step in steps:
        epoch, index = divmod(step, per_epoch)
        if index == 0 or step == steps.start:
            order = torch.randperm(size, generator=torch.Generator().manual_seed(derive_seed(seed, "epoch", epoch)))
            order = order.to(examples.columns[0].device)
        yield order[index * batch : (index + 1) * batch]


def _create_optimiser(model: nn.Module, schedule: Schedule) -> Optimiser:
    if schedule.optimiser == "soap":
        return Soap(model.parameters(), schedule.learning_rate, schedule.weight_decay)
    kind = torch.optim.Adam if schedule.optimiser == "adam" else torch.optim.AdamW
    return kind(model.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)


def _copy_weights(model: nn.Module) -> Weights:
    return {name: value.detach().clone() for name, value in model.state_dict().items()}
