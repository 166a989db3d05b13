"""Chat with a block-diffusion model, and the tab's refusal of a model that is too large."""

from chatting import ask, change, open_chat
from tiny_diffusion import CANVAS, save_huge_config, save_tiny_diffusion
from tunetab.examples import BUNDLED
from tunetab.tab.chat.messages import AnswerGrew
from tunetab.tab.new_run.messages import ChooseExample, SelectModel


def test_drafts_settle_into_the_answer_and_a_huge_model_is_never_fetched(in_browser, hub, tmp_path):
    tiny = hub.repos["someone/tiny"] = save_tiny_diffusion(tmp_path / "tiny")
    hub.repos["someone/large"] = save_huge_config(tmp_path / "large", tiny)

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await open_chat(tab, model="someone/large")
        await ask(tab, "hello")
        assert "GiB of weights" in tab.notices["chat"]
        assert "model.safetensors" not in {name for name, _ in hub.downloads}

        drafts, shell = [], tab.app.shell

        def watch(event, attachment=None):
            if isinstance(event, AnswerGrew) and event.draft:
                drafts.append(event.draft)
            tab.emit(event, attachment)

        shell.emit = watch
        await open_chat(tab, model="someone/tiny")
        await change(tab, samplers={"seed": "1", "n_predict": str(CANVAS)})
        (answer,) = (await ask(tab, "hello")).values()
        assert len(drafts) == 5
        assert answer.text.startswith("".join(text for text, _ in drafts[-1]).strip())
        assert answer.token_count == CANVAS

        tab.go("new")
        await tab.settle(SelectModel("someone/tiny"), ChooseExample(next(iter(BUNDLED))))
        assert "cannot train it" in tab.chosen.problem
        assert "cannot be trained" in tab.plan.obstacle
