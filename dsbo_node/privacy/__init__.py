"""This package holds all that the guarantee of differential privacy rests on.

An auditor reads it together with `dsbo_node.summaries`, which defines everything that a site can
send. docs/privacy.md states the guarantee and its limits.

Theory of operation
-------------------

The engine lies below this package and cannot import it. It never asks whether a run is private.
Wherever something that depends on rows is about to leave a site, it calls the `ReleasePolicy` that
it was given (see `dsbo_node.engine.data_release`). `factory` chooses that policy, once for each
process.

Under the private policy, a site's rows reach other sites only through releases. A release is a sum
to which each row adds a bounded amount, with Gaussian noise that is scaled to that bound. There are
three groups of them: the statistics of the set-up, the gradients of each step, and the scores of
each evaluation. All else that is sent is either public, such as the number of rows, or is computed
from releases, which costs no privacy.

Before its first release, a site plans how many of each kind it will make, and with how much noise,
so that together they stay within its ε and δ. Its `PrivacyBudget` is the only source of noise. For
each release, the budget derives a key from the site's secret and from all that the answer depends
on, and enters the key's digest in the ledger. A query that is repeated after a crash therefore gets
the same noise and costs nothing. Any other query gets independent noise and is charged, or is
refused once the planned number of its kind has been made.

Every message passes the `PrivateTransport`. It refuses any type of message that has no private
form, and it writes the ledger to disk before it lets a message through.

Reading order
-------------

1. `factory` and `policy` show what is chosen, and name each of the other parts.
2. `accounting` turns a budget into noise, and `planning` decides which releases a site may make.
3. `ledger` records the releases, `budget` charges for them, and `statement` adds them up.
4. `noise` and `discrete_gaussian` draw the samples and the noise.
5. `setup`, `gradients` and `scores` make the releases, and bound what a row adds to each.
6. `transport` checks what is sent, and `budget_hook` ends the run before it would overspend.

To add a kind of release, see `planning`.

Three things that matter to the guarantee lie elsewhere. `config.compatibility` refuses the settings
that it does not cover. `summaries.control_message_disclosures` keeps the cause of a failure at its
site, and `common.run_warnings` lists the warnings that are shared.
"""
