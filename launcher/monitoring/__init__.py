"""This package asks a run's nodes how they are doing, for `status`, `stop` and `watch`.

Start with `control_client`, which calls each node's Control service. `status_text` words the
replies. `live_page` adds them to the run's report, which `page_server` serves to a browser.
"""
