from tunetab.tab import run_messages as sent


def phases(tab):
    return [tab.runs[name].phase for name in sorted(tab.runs)]


def test_the_queue_keeps_its_order_through_a_pause_a_failure_and_a_reload(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(duration=10_000)
        await tab.start(duration=1, by_key={"train.early_stopping_patience": 1})
        await tab.start(duration=2)
        await tab.start(duration=3)
        long, failing, short, last = (tab.runs[name].id for name in sorted(tab.runs))
        assert "before it" in tab.run.waiting_for
        tab.send(sent.MoveRun(last, -1))
        await tab.until(lambda: tab.latest[sent.Runs].queue == [long, failing, last, short])

        # Another tab's rename outlasts the checkpoints that this one goes on writing.
        other = await browser.open()
        other.send(sent.RenameRun(long, " a "))
        other.send(sent.DeleteRun(long))
        await other.until(lambda: "Stop it before" in (other.notices.get("new") or ""))
        await other.close()
        await tab.until(lambda: tab.steps and "a" in tab.runs)
        tab.send(sent.PauseRun())
        await tab.until(lambda: tab.latest[sent.Runs].can_start_queue)
        await tab.close()

        tab = await browser.open()
        assert phases(tab) == ["paused", "queued", "queued", "queued"]
        tab.send(sent.ResumeRun(long))
        await tab.until(lambda: tab.steps)
        tab.send(sent.StopRun(long))
        await tab.until(lambda: phases(tab) == ["stopped", "failed", "finished", "finished"])
        assert tab.steps[-5:] == [1, 2, 3, 1, 2]
        assert tab.runs["a"].checkpoints[-1] == tab.steps[-6]

        tab.go("runs", compare=f"{short},gone,{last}")
        await tab.until(lambda: sent.Comparison in tab.latest)
        comparison = tab.latest[sent.Comparison]
        assert [run.curves["loss"].steps for run in comparison.runs] == [[1, 2], [1, 2, 3]]
        assert comparison.differences == {"Steps": ["2", "3"]}
