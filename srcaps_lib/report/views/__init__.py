"""What notebooks show. Each function returns a report section, or None when the results hold nothing for it."""

from srcaps_lib.report.views.answers import all_scores, effects, leaderboard, orientation, origins, score_table, verdict
from srcaps_lib.report.views.costs import arms, costs, quality_against_cost
from srcaps_lib.report.views.enlargements import before_and_after, enlarged_files
from srcaps_lib.report.views.learning import adaptive_parameters, learning_curves
from srcaps_lib.report.views.mechanisms import mechanisms
from srcaps_lib.report.views.pictures import crops, flip_maps, wipe
from srcaps_lib.report.views.surveys import best_and_worst, each_group, inventory, metric_agreement, same_score
from srcaps_lib.report.views.trials import setting_effects, trial_curves

__all__ = [
    "adaptive_parameters",
    "all_scores",
    "arms",
    "before_and_after",
    "best_and_worst",
    "costs",
    "crops",
    "each_group",
    "effects",
    "enlarged_files",
    "flip_maps",
    "inventory",
    "leaderboard",
    "learning_curves",
    "mechanisms",
    "metric_agreement",
    "orientation",
    "origins",
    "quality_against_cost",
    "same_score",
    "score_table",
    "setting_effects",
    "trial_curves",
    "verdict",
    "wipe",
]
