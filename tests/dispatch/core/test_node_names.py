from pilotage.dispatch.core.pools.bad_nodes import same_node


def test_evidence_about_a_node_holds_without_its_domain_but_not_for_a_namesake():
    assert same_node("n1", "n1") and same_node("n1", "n1.site") and same_node("n1.site", "n1")
    assert not same_node("c1.rack1", "c1.rack2")
    assert not same_node("n1", "n10") and not same_node("n10", "n1")
