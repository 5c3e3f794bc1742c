"""Every setting, declared once: its limits, default, help and role. The defaults are the `quick` preset.

To add one, declare it in its group, and use it. With `Role.TRAINING`, a list of its values makes arms, it can be
tuned, and runs store it. Its default must then do what training did without it, and must never change, since stored
runs leave it unsaid. `make docs` puts it in docs/settings.md.
"""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from srcaps_lib.metrics import METRICS
from srcaps_lib.metrics.scoring import PROTOCOLS
from srcaps_lib.models import MODELS
from srcaps_lib.models.building import SIZES
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.workbook.hardware import DTYPES
from srcaps_lib.workbook.settings import kinds
from srcaps_lib.workbook.settings.kinds import (
    LIST,
    MAY_BE_OFF,
    ONCE_EACH,
    Count,
    Fraction,
    Names,
    Positive,
    Sources,
    Text,
    Whole,
    one_of,
)
from srcaps_lib.workbook.settings.reading import as_structure
from srcaps_lib.workbook.settings.roles import NOTEBOOKS, SCORERS, STUDIES, TRAINERS, Role, setting

_SEEDED = (*STUDIES, "search")
_ONE_MODEL = ("ablation", "train", "search")
_OPTION = Role.COMPARED | Role.MODEL_OPTION | Role.SEARCHABLE
_BUDGET = Role.TRAINING | Role.GROUPS_RUNS | Role.SHOWN
_PICTURES = Role.PATH | Role.SHOWN


class Group(BaseModel):
    model_config = ConfigDict(frozen=True)


class Workbook(Group):
    """Presets, your code and outputs"""

    preset: Text = setting("quick", "smoke, quick, standard, paper, or your own file in params/", Role.SHOWN, NOTEBOOKS)
    code: Names = setting(
        (),
        "Python files of your own to run first, which register losses, models and the like",
        Role.PATH,
        NOTEBOOKS,
        more="See [your own idea](extending.md)",
    )
    output_dir: Text = setting("outputs", "Where runs and reports go", Role.PATH, NOTEBOOKS)
    name: kinds.FolderName | None = setting(
        None,
        "The report's folder. Unless set, it follows from the settings",
        notebooks=NOTEBOOKS,
        more="A report of the same name is replaced",
    )
    notebook: Text | None = setting(
        None, "The notebook that the report's command names. It is found by itself", Role.OPERATIONAL, NOTEBOOKS
    )


class Design(Group):
    """Arms and conditions"""

    control_loss: kinds.Loss = setting(
        "l1", "The loss of the control, and of every arm that has none of its own", Role.SHOWN, ("ablation", "analysis")
    )
    arms: kinds.Arms = setting(
        {},
        "Each arm's name and the settings that it changes, as a mapping or a YAML file",
        notebooks=STUDIES,
        more="See [studies](studies.md#arms)",
    )
    across: Text | None = setting(
        None,
        "A setting and its values, to repeat the whole study under each",
        notebooks=(*STUDIES, "evaluate"),
        more="Like `steps=300,1200`, or `scale=2,3,4` in `evaluate`. See [studies](studies.md#conditions)",
    )


class Replication(Group):
    """Seeds, tuning and reuse"""

    seed: Whole = setting(0, "Decides the starting weights and the order of patches", Role.SHOWN, ("train",))
    seeds: Annotated[Count, Field(le=1000)] = setting(
        3,
        "How many seeds each arm trains with",
        Role.SHOWN,
        _SEEDED,
        more="They count from 0, so raising it reuses the earlier runs",
    )
    tune: Text | None = setting(
        None,
        "A setting to choose for each arm on validation images, such as learning_rate",
        notebooks=(*STUDIES, "train"),
        more="See [studies](studies.md#tuning)",
    )
    margin: Positive | None = setting(
        None,
        "Differences under this count as equivalent. For metrics in dB it is 0.05 unless set",
        notebooks=(*_SEEDED, "evaluate", "analysis"),
    )
    look: Annotated[Count, Field(le=20)] = setting(
        1,
        "Which look at these arms this is. Raise it by one when you add seeds to an inconclusive study",
        notebooks=_SEEDED,
        more="See [adding seeds](studies.md#adding-seeds)",
    )
    reuse: Annotated[str, one_of("choice for reuse", ("same", "any"))] = setting(
        "same",
        "same takes only stored runs that the same code made. any takes them whatever code made them",
        more="Their settings and data must be the same. See [edited code](extending.md#when-code-is-edited)",
    )
    dry_run: bool = setting(
        False,
        "True lists the runs with their time and memory, and trains nothing",
        Role.OPERATIONAL,
        (*STUDIES, "train"),
    )


class Networks(Group):
    """What to train"""

    model: Annotated[str, one_of("model", MODELS)] = setting(
        "srcaps",
        "srcaps, edsr, rdn, rcan, wdsr, srcnn, or your own",
        Role.COMPARED | Role.IDEA,
        (*SCORERS, "explore", "upscale"),
        more="In a study the first is the control's, and the others are arms. Elsewhere it names the class of a "
        "[checkpoint](extending.md#checkpoints) that fits several",
    )
    loss: kinds.Loss = setting(
        "l1",
        "A loss, or a sum such as l1+0.1*ssim. In a study, each of several is an arm",
        Role.COMPARED | Role.IDEA | Role.SEARCHABLE,
        more="See [the losses](method.md#losses). Weights are positive",
    )
    variant: kinds.Variant = setting(
        "none",
        "A change to the network, such as partial_conv. In a study, each of several is an arm",
        Role.COMPARED | Role.IDEA | Role.SEARCHABLE,
        _ONE_MODEL,
        more="See [the variants](method.md#variants). `+` joins several in one network",
    )
    scale: kinds.Scale = setting(
        4, "2, 3 or 4", Role.SCORED | Role.IN_RECIPE | Role.GROUPS_RUNS | Role.SHOWN, (*SCORERS, "explore")
    )
    size: Annotated[str, one_of("size", SIZES)] = setting(
        "small", "tiny, small or paper", Role.COMPARED | Role.SHOWN, more="See [the sizes](method.md#baselines)"
    )
    start: kinds.Start = setting(
        "interpolating",
        "interpolating, random, or trained weights: pretrained, photo, a run, its seeds or a file",
        Role.TRAINING | Role.PATH | Role.SHOWN,
        more="See [the start](method.md#baselines) and [fine-tuning](studies.md#fine-tuning)",
    )
    features: Annotated[Count, Field(ge=4, le=1024)] | None = setting(
        None,
        "Channels per layer, or atoms per capsule. Unless set, this and the next six follow the size",
        _OPTION,
        _ONE_MODEL,
    )
    blocks: Annotated[Count, Field(le=256)] | None = setting(
        None, "Residual blocks, or RCAN's groups", _OPTION, _ONE_MODEL
    )
    layers: Annotated[Count, Field(le=64)] | None = setting(None, "Layers in each block", _OPTION, _ONE_MODEL)
    capsules: Annotated[Count, Field(le=32)] | None = setting(None, "SRCaps's capsules per pixel", _OPTION, _ONE_MODEL)
    routing_iterations: Annotated[Count, Field(le=16)] | None = setting(
        None, "SRCaps's rounds of routing by agreement", _OPTION, _ONE_MODEL
    )
    squash_constant: Positive | None = setting(None, "q in SRCaps's squash function", _OPTION, _ONE_MODEL)
    residual_scale: Positive | None = setting(
        None, "What each block's result is multiplied by, in SRCaps, EDSR and WDSR", _OPTION, _ONE_MODEL
    )


class Training(Group):
    """How to train"""

    steps: Count = setting(
        600,
        "Training steps per run",
        _BUDGET,
        more="Unless set, up to 9,600 for a control that is [still linear](studies.md#the-linear-filter)",
    )
    batch_size: Annotated[Count, Field(le=4096)] = setting(8, "Patches per step, over all devices", _BUDGET)
    patch_size: Annotated[Count, Field(ge=12, le=2048)] = setting(
        60, "An HR patch's side, a multiple of scale", _BUDGET
    )
    optimizer: kinds.Optimizer = setting(
        "Muon",
        "A class of torch.optim, or an import path such as torch_optimizer.Ranger",
        Role.TRAINING | Role.SEARCHABLE | Role.SHOWN,
        more="`Muon` updates the inner convolutions and linear layers, with Adam for the rest. `SparseAdam` "
        "cannot train dense networks and is refused",
    )
    optimizer_options: kinds.Options = setting(
        {},
        "Its other arguments, like {weight_decay: 0.01}",
        Role.TRAINING,
        more="Muon's defaults here are momentum 0.9, no weight decay, and steps as large as Adam's. An arm changes "
        "only those that it names, and `null` takes one away",
    )
    beta2: Fraction = setting(
        0.95,
        "Adam's and AdamW's second decay",
        Role.TRAINING,
        more="At 0.999 and a high rate, the adaptive loss's growing gradients make short runs blow up",
    )
    learning_rate: Positive | None = setting(
        None,
        "The network's highest rate. Unless set, trials find it, and it is low when fine-tuning",
        Role.TRAINING | Role.SEARCHABLE,
        more="See [the default rates](method.md#default-rates)",
    )
    loss_learning_rate: Positive | None = setting(
        None,
        "The highest rate of a loss's own parameters. Unless set, the network's, or less in a long run",
        Role.TRAINING | Role.SEARCHABLE,
        more="See [the default rates](method.md#default-rates)",
    )
    schedule: Annotated[str, one_of("schedule", SCHEDULES)] = setting(
        "one_cycle",
        "one_cycle, cosine, halving, constant, or your own",
        Role.TRAINING | Role.SEARCHABLE | Role.SHOWN,
        more="`one_cycle` is linear up for 10%, then linear down. `cosine` falls to zero. `halving` does so each "
        "quarter of the run. See [their keywords](extending.md#a-schedule)",
    )
    ema: Annotated[Fraction | None, MAY_BE_OFF] = setting(
        None,
        "Validate, score and save a moving average of the weights with this decay, such as 0.999",
        Role.TRAINING,
        more="It reaches back about 1 / (1 - decay) steps, and the report says if that is too long. `none` is off",
    )
    gradient_clip: Annotated[Positive | None, MAY_BE_OFF] = setting(
        None, "The largest norm of the whole gradient", Role.TRAINING, more="`none` is off"
    )
    augmentation: kinds.Augmentation = setting(
        "none",
        "colours, or your own function that changes each batch",
        Role.TRAINING | Role.SEARCHABLE,
        more="`colours` shuffles the channels, and inverts half of the patches. Patches are always flipped and turned. "
        "See [your own idea](extending.md#an-augmentation)",
    )


class Data(Group):
    """Data"""

    train_data: Sources = setting(
        ("builtin_train",),
        "Folders or named sets to train on, separated by commas",
        Role.COMPARED | _PICTURES,
        more="See [data](data.md)",
    )
    validation_data: Sources = setting(("builtin_validation",), "Pictures for learning curves and tuning", _PICTURES)
    test_data: Sources = setting(
        ("builtin_test",), "Sets to score. Verdicts are about the first", Role.SCORED | _PICTURES, (*SCORERS, "explore")
    )
    exclude: Names = setting((), "File names to leave out of train_data", Role.COMPARED)
    holdout: Whole = setting(0, "Validate on this many training images, which are then not trained on")
    validation_images: Count = setting(10, "At most this many images are validated on")
    white_level: Annotated[Count, Field(le=65535)] | None = setting(
        None,
        "The value of white in 16-bit files, such as 4095 for 12-bit data",
        Role.SCORED,
        (*SCORERS, "explore"),
        more="See [pixels](data.md#pixels)",
    )
    degradation: kinds.Degradation = setting(
        "none", "Blur, noise and JPEG on the inputs", Role.TRAINING, more="See [degradations](data.md#degradations)"
    )
    test_degradation: kinds.Degradation | None = setting(
        None, "The same for test and validation inputs. It follows degradation unless set", Role.SCORED, SCORERS
    )


class Scores(Group):
    """Scores"""

    validations: Count = setting(8, "How often a run is validated, which is at most once a step")
    protocols: Annotated[
        tuple[Annotated[str, one_of("protocol", PROTOCOLS)], ...], LIST, ONCE_EACH, Field(min_length=1)
    ] = setting(
        PROTOCOLS,
        "y, rgb or both",
        Role.SHOWN,
        SCORERS,
        more="`y` alone scores in under half the time",
    )
    metrics: Annotated[tuple[Annotated[str, one_of("metric", METRICS)], ...], LIST, ONCE_EACH] = setting(
        (),
        "Which metrics to score. Unless set, all but lpips, dists and those of piq",
        more="Those are `fsim`, `gmsd`, `haarpsi` and `vif`",
        notebooks=(*SCORERS, "analysis"),
    )
    primary_metric: Text | None = setting(
        None,
        "What verdicts are about, such as rgb/flip. Unless set, PSNR on Y",
        notebooks=(*SCORERS, "analysis"),
        more="If `metrics` lacks `psnr`, it is the first of those",
    )


class Publishing(Group):
    """Tables and figures for a paper"""

    labels: Annotated[dict[Text, Text], BeforeValidator(as_structure)] = setting(
        {},
        "Your own names for arms in the whole report, like {control: Baseline}",
        notebooks=(*SCORERS, "analysis"),
        more="See [publishing](publishing.md)",
    )
    quoted: kinds.Quoted = setting(
        {},
        "Published figures to show beside the measured ones, as a CSV file or a mapping",
        notebooks=(*SCORERS, "analysis"),
        more="They never get a verdict. See [quoted rows](publishing.md#quoted-rows)",
    )
    crop: Text | None = setting(
        None,
        "The test picture and place to show, like baby.png:120,80,48 for left, top and side in HR pixels",
        notebooks=(*SCORERS, "analysis"),
        more="The side is 72 unless given. With a name alone, the place is where bicubic errs most",
    )


class Hardware(Group):
    """Hardware"""

    device: Annotated[Text, AfterValidator(str.lower)] = setting(
        "auto", "auto, cpu, mps, cuda or cuda:N", Role.OPERATIONAL, (*SCORERS, "explore", "upscale")
    )
    devices: Count = setting(
        1,
        "Train each run on this many devices, which share each batch",
        Role.OPERATIONAL,
        (*STUDIES, "train"),
        more="See [GPU machines](gpu-machines.md) for this and the last three",
    )
    precision: Annotated[str, one_of("precision", ("auto", *DTYPES))] = setting(
        "auto",
        "auto, float32, bf16 or float16",
        Role.TRAINING,
        (*TRAINERS, "upscale"),
        more="`auto` keeps that of the study's existing runs. Otherwise it is `bf16` where the hardware has it, "
        "`float16` on Volta and Turing, and `float32` elsewhere, or where your own code needs it. A CPU uses `bf16` "
        "for `float16`, and says so. For upscaling, see [there](reference/upscaling.md#precision)",
    )
    compile: kinds.Switch = setting(
        "auto",
        "auto, true or false. auto compiles where a study is long enough to repay it",
        more="If that fails at any step or gives other numbers, training goes on uncompiled, and the report says so",
    )
    checkpoint_seconds: Positive | None = setting(
        None, "The time between checkpoints. Unless set, 20, and 180 after a run's first hour", Role.OPERATIONAL
    )
    keep_every: Count | None = setting(
        None,
        "Also keep a run's weights every so many steps. Each opens as a method",
        Role.OPERATIONAL,
        (*STUDIES, "train"),
        more="They are `step-5000.safetensors` and so on, in its folder. Verdicts stay about the final weights",
    )
    workers: Annotated[Count, Field(le=1024)] | None = setting(
        None,
        "How many runs train at once. Unless set, one for each core, also for small runs on a GPU",
        Role.OPERATIONAL,
        more="That is as far as memory allows, and they divide the threads. Another thread count rounds differently, "
        "so scores repeat exactly only at the same count",
    )
    ray_address: Text | None = setting(None, "A running Ray cluster to use", Role.OPERATIONAL, _SEEDED)
    gpus_per_run: Annotated[Positive, Field(le=1)] | None = setting(
        None, "The share of a GPU that one run gets", Role.OPERATIONAL, _SEEDED
    )
    loggers: Annotated[tuple[Annotated[str, one_of("logger", ("tensorboard", "comet"))], ...], LIST, ONCE_EACH] = (
        setting((), "tensorboard, comet or both, for live curves", Role.OPERATIONAL)
    )


class Evaluation(Group):
    """Evaluating and analysing"""

    methods: kinds.Methods = setting(
        {"bicubic": "bicubic", "pretrained": "pretrained"},
        "Shipped models, runs, weights files, folders of images, or bicubic",
        Role.PATH | Role.SHOWN,
        ("evaluate", "explore"),
        more="The first is the reference. A run is its folder, or that of all its seeds. A mapping names each method, "
        "and `{scale}` in a path stands for the scale. See [published weights](upscaling.md#published-networks)",
    )
    images_saw_degradation: bool = setting(
        False,
        "True says that each folder of images was made from inputs under test_degradation",
        notebooks=("evaluate",),
        more="Without it, such a folder is refused. `save_images` writes those inputs, under `images/inputs/`",
    )
    save_images: bool = setting(
        False,
        "True also saves each method's enlarged test images, under images/ beside the report",
        notebooks=("evaluate",),
    )
    runs: kinds.RunFilters = setting(
        (),
        "Which runs to analyse. Unless set, all but smoke tests",
        notebooks=("analysis",),
        more="Settings like `steps=600,model=srcaps,model=edsr`, patterns for folders like `edsr-*`, or `all`",
    )


class Upscaling(Group):
    """Upscaling"""

    source: Text | None = setting(
        None, "An image file or a folder of them. Unless set, a built-in photograph", Role.PATH, ("upscale",)
    )
    destination: Text | None = setting(
        None, "Where the results go. Unless set, outputs/upscaled", Role.PATH, ("upscale",)
    )
    method: Text = setting(
        "photo",
        "photo, pretrained, a run's folder or a weights file",
        Role.PATH | Role.SHOWN,
        ("upscale",),
        more="A folder of your own with one of those names is `./photo`",
    )
    factor: Count | None = setting(
        None,
        "How many times larger the result is. Unless set, and at most, the network's own scale",
        notebooks=("upscale",),
    )
    ensemble: bool = setting(
        False,
        "True averages eight flips and turns: a little better, eight times slower",
        Role.SHOWN,
        ("upscale", "evaluate"),
        more="`evaluate` gives each network a second row for it, marked with +",
    )
    onnx: bool = setting(
        False,
        "True saves the network as model.onnx beside the report. It needs no source",
        notebooks=("upscale",),
        more='Its height and width are free. This needs `pip install ".[onnx]"`',
    )


class Searching(Group):
    """Searching"""

    space: kinds.Options | None = setting(
        None,
        "The search space, or a YAML file that has one. Unless set, the one in params/search/ for the size",
        notebooks=("search",),
        more="That one leaves out what you set yourself, and what the model lacks",
    )
    trials: Count = setting(16, "How many settings to try", Role.SHOWN, ("search",))
    objective: Text = setting("ms_ssim", "The validation metric that ranks the trials", Role.SHOWN, ("search",))


GROUPS = (
    Workbook,
    Networks,
    Design,
    Replication,
    Training,
    Data,
    Scores,
    Publishing,
    Hardware,
    Evaluation,
    Upscaling,
    Searching,
)
