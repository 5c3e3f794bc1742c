"""How training went."""

from srcaps_lib.errors import StorageError
from srcaps_lib.losses.adaptive import AdaptiveLoss
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, join, plots, section
from srcaps_lib.upscale.scoring import mean_psnr
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER
from srcaps_lib.workbook.studies.results import Results


def _bars(results: Results, validation_data: str) -> dict[str, float]:
    """What bicubic and the linear filter score on those pictures."""
    sets = {job.data.validation.label: job.data.validation for job in results.jobs.values()}
    networks = {arm: results.network_of(arm) for arm in (BICUBIC, LINEAR_FILTER) if validation_data in sets}
    return {arm: mean_psnr(network, sets[validation_data]) for arm, network in networks.items() if network is not None}


def learning_curves(results: Results) -> Section | None:
    if "validation_psnr" not in results.history:
        return None
    charts, shared = [], max(results.arms, key=list(results.controls.values()).count)
    drawn = results.history[results.history.arm.isin([shared, *results.arms[: figures.MOST_ARMS]])]
    # A reused run keeps the curve of the validation set that it was trained with.
    for name, history in drawn.dropna(subset="validation_psnr").groupby("validation_data"):
        title = f"Validation: {str(name).rpartition(' (')[0]}"  # Without the set's hash.
        bars = _bars(results, str(name))
        others = [arm for arm in history.arm.unique() if arm != shared]
        for arms in figures.plot_by_plot(results, others) or [[]]:
            shown = history[history.arm.isin([shared, *arms])]
            charts.append(figures.curves(results, shown, "validation_psnr", title, "PSNR (Y, dB)", bars=bars))
        wide = history.pivot(index=["seed", "step"], columns="arm", values="validation_psnr")
        # Arms of another length are at another point of their schedule at the same step.
        ends = history.groupby("arm").step.max()
        paired = [arm for arm in others if results.controls.get(arm) == shared and ends[arm] == ends.get(shared)]
        if 0 < len(paired) <= figures.ARMS_PER_PLOT:
            gaps = wide[paired].sub(wide[shared], axis=0).reset_index().melt(["seed", "step"], value_name="gap")
            title = f"Difference from {results.name(shared)}"
            charts.append(figures.curves(results, gaps, "gap", title, "Validation PSNR (Y, dB)"))
    losses = [figures.loss_term_curves(results, arm) for arm in drawn.arm[drawn.step > 0].unique()]
    terms = join(
        plots(losses, "panels"), blocks.caption("Weighted terms, as means over seeds. Each loss has its own scale.")
    )
    text = "Validation pictures only."
    if wording.has_intervals(results):
        text += " A line is the mean over seeds, and its band spans all of them."
    if len(drawn) < len(results.history):
        text += f" Only the first {drawn.arm.nunique()} arms are drawn."
    return section(
        "Learning curves",
        plots(charts),
        blocks.caption(text),
        blocks.folded("Each term of the training losses", terms),
    )


def adaptive_parameters(results: Results) -> Section | None:
    if "alpha" not in results.history or "scale" not in results.history:
        return None
    history = results.history.dropna(subset="alpha")
    charts = [
        figures.curves(results, history, "alpha", "Median alpha", "alpha (2 is L2, 1 is a smooth L1)"),
        figures.curves(results, history, "scale", "Median scale", "scale", log=history.scale.min() < 0.2),
    ]
    arm = history.arm.iloc[0]
    return section("Adaptive loss", plots(charts), _final_maps(results.name(arm), results.runs[arm][0]))


def _final_maps(arm: str, run: Run) -> str:
    try:
        checkpoint = run.load_checkpoint() if run.is_done else None
    except StorageError:
        return blocks.notes([f"The checkpoint of {run.name} is damaged, so its final alpha and scale are not shown."])
    prefix = "learned.adaptive."
    state = checkpoint["loss"] if checkpoint else {}
    if not (stored := {key.removeprefix(prefix): value for key, value in state.items() if prefix in key}):
        return ""
    loss = AdaptiveLoss(run.config.recipe.budget.patch_size)
    loss.load_state_dict(stored, strict=False)  # What has not moved is not stored.
    maps = [figures.heat_map(loss.alpha[0], "Final alpha"), figures.heat_map(loss.scale[0], "Final scale")]
    text = f"The luminance wavelet coefficients of {arm}, first seed. Coarse bands are at the top left."
    return join(plots(maps, "panels"), blocks.caption(text))
