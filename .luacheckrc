std = "lua54"
max_line_length = 120
-- Policies run without these, so a use of one is an error here too.
not_globals = { "io", "os", "package", "debug", "dofile", "loadfile" }
