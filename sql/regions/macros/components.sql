-- Connected components of the nodes 1 to `nodes`, by hooking and jumping as in labels/. `links` is a
-- list of {one, other}. It gives a list with the least node of each node's component.
--
-- It works on lists, one group at a time, because no filter can reach into a recursive CTE.
create or replace macro regions.apart(labels, links) as list_filter(
    list_transform(links, lambda link: {
        'high': greatest(labels[link.one], labels[link.other]),
        'low': least(labels[link.one], labels[link.other])
    }),
    lambda pair: pair.high != pair.low
);

-- Of the offers in order, each node takes its first.
create or replace macro regions.first_offers(offers) as list_transform(
    list_filter(offers, lambda offer, place: place = 1 or offers[place - 1].high != offer.high),
    lambda offer: offer.low
);

-- Of two linked labels, the greater hooks on to the lesser.
create or replace macro regions.hooked(labels, links) as list_transform(
    [list_sort(regions.apart(labels, links) || list_transform(
        labels, lambda label, node: {'high': node, 'low': label}
    ))],
    lambda offers: regions.first_offers(offers)
)[1];

-- Each node jumps to its label's label, until a chain of any length has been passed.
create or replace macro regions.jumped(hooked, nodes) as list_reduce(
    list_transform(range(ceil(log2(nodes))::integer), lambda turn: []::bigint[]),
    lambda labels, turn: list_transform(labels, lambda label: labels[label]),
    hooked
);

-- Every two rounds at least halve the labels of a component.
create or replace macro regions.components(nodes, links) as list_reduce(
    list_transform(range(2 * ceil(log2(nodes))::integer), lambda turn: []::bigint[]),
    lambda before, turn: case
        when regions.apart(before, links) = [] then before
        else regions.jumped(regions.hooked(before, links), nodes)
    end,
    generate_series(1, nodes)
)
