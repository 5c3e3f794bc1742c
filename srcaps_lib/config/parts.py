"""Which settings can be compared, and which each notebook takes."""

MODEL_OPTIONS = ("features", "blocks", "layers", "capsules", "routing_iterations", "squash_constant", "residual_scale")
# A list of any of these makes arms.
LISTABLE = (
    *("size", "start", *MODEL_OPTIONS, "steps", "batch_size", "patch_size", "optimizer", "optimizer_options", "beta2"),
    *("learning_rate", "loss_learning_rate", "schedule", "ema", "gradient_clip", "precision", "degradation"),
)
# Lists of these have a meaning of their own, but `arms` can change them.
CHOICES = ("model", "loss", "variant", "train_data", "exclude")
# These decide what is scored, so only `across` can vary them.
SCORED = ("scale", "test_data", "test_degradation", "white_level")
# These say where and how fast a study runs, not what it finds.
OPERATIONAL = ("device", "devices", "workers", "ray_address", "gpus_per_run", "loggers", "checkpoint_seconds")
PATHS = (
    "output_dir",
    "train_data",
    "validation_data",
    "test_data",
    "start",
    "methods",
    "method",
    "source",
    "destination",
)

_EVERYWHERE = ("preset", "output_dir", "name", "notebook")
_SCORING = (*SCORED, "protocols", "metrics", "primary_metric", "device")
_TRAINING = (
    *(*_EVERYWHERE, *CHOICES, *LISTABLE, *_SCORING, "validation_data", "holdout", "validations", "validation_images"),
    *("compile", "checkpoint_seconds", "loggers"),
)
_SEEDS = ("seeds", "margin", "workers", "ray_address", "gpus_per_run")
_STUDY = (*_TRAINING, *_SEEDS, "arms", "tune", "across", "dry_run", "devices")

PARAMETERS = {
    "train": (*_TRAINING, "seed", "tune", "dry_run", "devices", "workers"),
    "ablation": (*_STUDY, "control_loss"),
    "baselines": tuple(name for name in _STUDY if name not in ("variant", *MODEL_OPTIONS)),
    "search": (*_TRAINING, *_SEEDS, "space", "trials", "objective"),
    "evaluate": (*_EVERYWHERE, *_SCORING, "methods", "margin", "save_images"),
    "analysis": (*_EVERYWHERE, "runs", "control_loss", "metrics", "primary_metric", "margin"),
    "explore": (*_EVERYWHERE, "methods", "test_data", "white_level", "scale", "device"),
    "upscale": (*_EVERYWHERE, "source", "destination", "method", "factor", "ensemble", "onnx", "precision", "device"),
}
