# Writes the CSV files beside this script, from Debian's r-cran-rstanarm, -lme4, -mass, -survival
# and -afex, and spData.
# Each file keeps the licence of its package: see ../catalogue.toml.
take <- function(name, package) get(data(list = name, package = package, envir = environment()))
save <- function(frame, name) write.csv(frame, paste0(name, ".csv"), row.names = FALSE, quote = FALSE)

for (name in c("kidiq", "radon", "wells", "roaches")) save(take(name, "rstanarm"), name)
for (name in c("sleepstudy", "cbpp")) save(take(name, "lme4"), name)
save(MASS::UScrime, "UScrime")
save(data.frame(
  month = seq(as.Date("1949-01-01"), by = "month", length.out = 144), passengers = c(AirPassengers)
), "airline")
for (name in c("DNase", "airquality")) save(take(name, "datasets"), name)
save(with(MASS::housing, data.frame(Sat, Infl, Type, Cont)[rep(seq_along(Freq), Freq), ]), "housing")
save(transform(survival::veteran, censored = 1 - status, status = NULL), "veteran")
words <- subset(take("fhch2010", "afex"), task == "lexdec" & stimulus == "word")
save(with(words, data.frame(
  subject = id, item, frequency, density, length, rt = round(1000 * rt), correct = as.integer(correct)
)), "lexical")
county <- rownames(spData::nc.sids)
save(with(spData::nc.sids, data.frame(
  county, births = BIR74, deaths = SID74, nonwhite = round(NWBIR74 / BIR74, 3),
  lon = round(lon, 3), lat = round(lat, 3),
  neighbours = sapply(spData::ncCR85.nb, function(k) paste(county[k], collapse = ";"))
)), "sids")
