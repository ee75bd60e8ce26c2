"""The two-dimensional toys: densities, residuals, the latent space and ELSA's Table 2."""

from surrogate_core.figures import toys as figures

from .histograms import get_variant_label
from .page import Page

VIEWS = {"data": "Data", "latent": "Latent"}


class ToysPage(Page):
    title = "Toys"
    subject = "toy densities"
    study = "toys"

    def build_view(self) -> None:
        _, run = self.choose_run(figures.list_plotted_variants, resets=("variant",))
        if self.controls.add_select("view", "Space", VIEWS, buttons=True) == "latent":
            hint = (
                "The generator's Gaussian, the same under the classifier's weights, and what each sampler made of it."
            )
            self.add_card("latent", "The weighted latent space", figures.latent_space, run, hint=hint)
        else:
            names = figures.list_plotted_variants(run)
            default = list(dict.fromkeys([names[0], run.record.best if run.record.best in names[1:] else names[-1]]))
            shown = self.controls.add_checkboxes(
                "variant", "Variants", {name: get_variant_label(run, name) for name in names}, default
            )
            hint = "Drag in any map to zoom them all, and double-click to go back. Noise keeps a pull within ±3."
            if shown:
                self.add_card("maps", "Truth, variants and residuals", figures.maps, run, shown, hint=hint)
        self.add_card("distances", "Distances from the truth (ELSA's Table 2)", figures.scores_table, run)
