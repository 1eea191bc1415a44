add_library(kiln_cache STATIC bundle.c cache.c disk.c entry.c key.c memory.c query.c record.c
                              space.c store.c trust.c writer.c)
target_link_libraries(kiln_cache PUBLIC PkgConfig::SQLITE PkgConfig::ZSTD PkgConfig::CRYPTO
                                        Threads::Threads)
