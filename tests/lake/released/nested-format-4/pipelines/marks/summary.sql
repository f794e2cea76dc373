select count(*) as found, count(*) / 2 as half from found
